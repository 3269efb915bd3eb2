# A project of its own that uses an installed carat:
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.25)
project(ask LANGUAGES CXX)

find_package(carat 0.1 REQUIRED)

add_executable(ask ask.cpp)
target_link_libraries(ask PRIVATE carat::engine)
