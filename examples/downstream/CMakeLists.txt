# A project of its own that builds five of the examples against carat, either installed or from
# a git repository:
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
#   cmake -S . -B build -DCARAT_GIT=URL -DCMAKE_BUILD_TYPE=Release && cmake --build build
cmake_minimum_required(VERSION 3.25)
project(downstream LANGUAGES C CXX)

if(CARAT_GIT)
  set(CARAT_HUB ON)
  set(CARAT_MEDIA ON)
  set(CARAT_C ON)
  include(FetchContent)
  FetchContent_Declare(carat GIT_REPOSITORY ${CARAT_GIT} GIT_TAG main)
  FetchContent_MakeAvailable(carat)
else()
  find_package(carat 0.1 REQUIRED COMPONENTS engine gguf kernels hub media c)
endif()

add_executable(chat ../chat.cpp)
target_link_libraries(chat PRIVATE carat::engine)

add_executable(list_tensors ../list_tensors.cpp)
target_link_libraries(list_tensors PRIVATE carat::gguf)

add_executable(matmul ../matmul.cpp)
target_link_libraries(matmul PRIVATE carat::kernels)

add_executable(document_qa ../document_qa.cpp)
target_link_libraries(document_qa PRIVATE carat::hub carat::media)

add_executable(chat_c ../chat.c)
target_link_libraries(chat_c PRIVATE carat::c)
