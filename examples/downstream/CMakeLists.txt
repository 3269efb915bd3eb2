# A project of its own that uses carat, either installed or from a git repository:
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
#   cmake -S . -B build -DCARAT_GIT=URL -DCMAKE_BUILD_TYPE=Release && cmake --build build
cmake_minimum_required(VERSION 3.25)
project(ask LANGUAGES CXX)

if(CARAT_GIT)
  include(FetchContent)
  FetchContent_Declare(carat GIT_REPOSITORY ${CARAT_GIT} GIT_TAG main)
  FetchContent_MakeAvailable(carat)
else()
  find_package(carat 0.1 REQUIRED)
endif()

add_executable(ask ask.cpp)
target_link_libraries(ask PRIVATE carat::engine)

add_executable(list_tensors list_tensors.cpp)
target_link_libraries(list_tensors PRIVATE carat::gguf)

add_executable(multiply multiply.cpp)
target_link_libraries(multiply PRIVATE carat::kernels)
