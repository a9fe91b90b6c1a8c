configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

# Stand-ins with the real libraries' names, so that the runtime finds them loaded.
add_library(MockCuda SHARED Runtime/MockCuda.cpp)
set_target_properties(MockCuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_include_directories(MockCuda SYSTEM PRIVATE ${XOPT_NVIDIA_DIR}/include)
add_library(MockCublas SHARED Runtime/MockCublas.cpp)
set_target_properties(MockCublas PROPERTIES OUTPUT_NAME cublas SOVERSION 13)
target_link_libraries(MockCublas PRIVATE MockCuda)

add_executable(run-on-mocks Runtime/RunOnMocks.cpp)
target_link_libraries(run-on-mocks PRIVATE XoptRuntime -Wl,--no-as-needed MockCuda MockCublas)
set_target_properties(run-on-mocks PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
