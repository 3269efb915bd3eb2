target_sources(carat_kernels PRIVATE attend_step.cpp cpu.cpp product_step.cpp row_steps.cpp)
