target_sources(carat_kernels PRIVATE backend.cpp operands.cpp plan.cpp)
