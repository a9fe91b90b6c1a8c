add_executable(xopt xopt.cpp)
target_link_libraries(xopt PRIVATE XoptConversion XoptTarget MLIROptLib)
target_link_options(xopt PRIVATE -B${LLVM_TOOLS_BINARY_DIR} -fuse-ld=lld
  LINKER:--gc-sections LINKER:--as-needed)
set_target_properties(xopt PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
install(TARGETS xopt DESTINATION ${SKBUILD_SCRIPTS_DIR})
