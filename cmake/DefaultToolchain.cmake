# Prefers the compiler that comes with MLIR 22; CXX names another.
if(NOT DEFINED CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  find_program(CMAKE_C_COMPILER NAMES clang-22 cc)
  find_program(CMAKE_CXX_COMPILER NAMES clang++-22 c++)
endif()
