# Cross-compiles the library and its tests for 64-bit ARM, to run under qemu-user. Every dependency
# of those is headers alone on Debian 12, so the host's packages serve.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(fmt_DIR ${CMAKE_CURRENT_LIST_DIR})
set(xsimd_DIR /usr/lib/x86_64-linux-gnu/cmake/xsimd)
