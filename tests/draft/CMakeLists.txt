carat_test(draft SOURCES files_test.cpp policy_test.cpp LIBRARIES carat_test_models carat::kernels)
