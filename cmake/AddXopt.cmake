# What every part of the compiler is built with.
add_library(XoptCompilerFlags INTERFACE)
target_include_directories(XoptCompilerFlags SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
target_compile_options(XoptCompilerFlags INTERFACE -fno-exceptions
  $<$<NOT:$<BOOL:${LLVM_ENABLE_RTTI}>>:-fno-rtti>)

# xopt_add_library(name sources... [LINK libraries...])
function(xopt_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" LINK)
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PUBLIC XoptCompilerFlags ${ARG_LINK})
  add_dependencies(${name} XoptTableGen)
  if(NOT name STREQUAL XoptSupport)
    target_precompile_headers(${name} REUSE_FROM XoptSupport)
  endif()
endfunction()

# Defines `macro` in `source` as the path of a file that it embeds.
function(xopt_embed source macro path)
  set_source_files_properties(${source} PROPERTIES
    COMPILE_DEFINITIONS ${macro}="${path}" OBJECT_DEPENDS ${path})
endfunction()

# xopt_tablegen(file.td [output flags]...), where flags are one string.
macro(xopt_tablegen source)
  set(LLVM_TARGET_DEFINITIONS ${source})
  set(jobs ${ARGN})
  while(jobs)
    list(POP_FRONT jobs output flags)
    separate_arguments(flags)
    get_filename_component(folder ${CMAKE_CURRENT_BINARY_DIR}/${output} DIRECTORY)
    file(MAKE_DIRECTORY ${folder})
    mlir_tablegen(${output} ${flags} EXTRA_INCLUDES ${MLIR_INCLUDE_DIRS})
  endwhile()
endmacro()
