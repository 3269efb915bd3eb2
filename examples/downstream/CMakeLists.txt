# A project of its own that builds three of the examples against carat, either installed or from
# a git repository:
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
#   cmake -S . -B build -DCARAT_GIT=URL -DCMAKE_BUILD_TYPE=Release && cmake --build build
cmake_minimum_required(VERSION 3.25)
project(downstream LANGUAGES CXX)

if(CARAT_GIT)
  include(FetchContent)
  FetchContent_Declare(carat GIT_REPOSITORY ${CARAT_GIT} GIT_TAG main)
  FetchContent_MakeAvailable(carat)
else()
  find_package(carat 0.1 REQUIRED)
endif()

add_executable(chat ../chat.cpp)
target_link_libraries(chat PRIVATE carat::engine)

add_executable(list_tensors ../list_tensors.cpp)
target_link_libraries(list_tensors PRIVATE carat::gguf)

add_executable(matmul ../matmul.cpp)
target_link_libraries(matmul PRIVATE carat::kernels)
