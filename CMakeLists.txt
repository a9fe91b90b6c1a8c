cmake_minimum_required(VERSION 3.25)
project(xopt LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wno-unused-parameter -ffunction-sections -fdata-sections)

include(cmake/Dependencies.cmake)
include(cmake/AddXopt.cmake)

include_directories(include)
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/include)

add_subdirectory(include/xopt)
add_subdirectory(lib)
add_subdirectory(tools/xopt)
add_subdirectory(python/binding)

option(XOPT_BUILD_TESTS "Configure lit and build the test helpers" OFF)
if(XOPT_BUILD_TESTS)
  add_subdirectory(test)
endif()
