find_package(MLIR CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT MLIR_FOUND OR NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR
    "xopt needs MLIR 22. On Debian 12, install the packages in apt-packages.txt; "
    "elsewhere, set MLIR_DIR to the folder that holds MLIRConfig.cmake.")
endif()
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)

# Distributions make MLIR's libraries depend on the shared LLVM. `xopt` has to
# run where there is none, so it links LLVM's components itself.
foreach(library IN LISTS MLIR_ALL_LIBS)
  get_target_property(dependencies ${library} INTERFACE_LINK_LIBRARIES)
  if(dependencies)
    list(REMOVE_ITEM dependencies LLVM)
    set_target_properties(${library} PROPERTIES INTERFACE_LINK_LIBRARIES "${dependencies}")
  endif()
endforeach()

set(Boost_USE_STATIC_LIBS ON)
find_package(Boost CONFIG REQUIRED COMPONENTS context)
find_package(nlohmann_json REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

# Sets `variable` to the folder of a Python package, without importing it.
function(xopt_find_python_package variable package)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
      "import importlib.util as u; print(u.find_spec('${package}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE
    RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "${Python_EXECUTABLE} lacks '${package}', a build requirement in pyproject.toml.")
  endif()
  set(${variable} ${folder} PARENT_SCOPE)
endfunction()

# libdevice, cuda.h and ptxas come from Triton and dlpack.h from TVM FFI, so
# that building needs no CUDA Toolkit.
xopt_find_python_package(triton_dir triton)
xopt_find_python_package(tvm_ffi_dir tvm_ffi)
set(XOPT_NVIDIA_DIR ${triton_dir}/backends/nvidia)
set(XOPT_DLPACK_INCLUDE_DIR ${tvm_ffi_dir}/include)
