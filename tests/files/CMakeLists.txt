carat_test(files SOURCES loader_test.cpp LIBRARIES carat_test_models carat::cuda)
