carat_library(cuda absent.cpp)
