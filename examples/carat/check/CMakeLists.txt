find_package(Eigen3 REQUIRED NO_MODULE)

# The reference and the measures, apart from the commands so that tests can plant faults before
# them. Unoptimised, Eigen is a hundred times slower, so they are optimised in every build type.
add_library(carat_check STATIC checker.cpp metrics.cpp reference.cpp weights.cpp)
carat_compile_settings(carat_check)
target_compile_definitions(carat_check PRIVATE EIGEN_NO_DEBUG)
target_compile_options(carat_check PRIVATE -O2)
target_link_libraries(carat_check
  PUBLIC carat::engine
  PRIVATE carat::kernels carat_ceilings Eigen3::Eigen OpenMP::OpenMP_CXX)

target_sources(carat PRIVATE check.cpp perplexity.cpp)
target_link_libraries(carat PRIVATE carat_check)
