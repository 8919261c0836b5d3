# What version 0.1 promised. client/, plugin/ and stored/ are frozen: never edit them to make a test
# pass. They see only their own copies of that version's headers.
add_library(frozen-plugin MODULE plugin/device.c plugin/elements.c plugin/kernels.c plugin/program.c)
target_include_directories(frozen-plugin PRIVATE plugin)
target_link_libraries(frozen-plugin PRIVATE m)
set_target_properties(frozen-plugin PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
nn_test(compat.plugin cpu nnconform --quick $<TARGET_FILE:frozen-plugin>)

if(TARGET nngrad-io)
  add_executable(frozen-client client/client.c)
  target_include_directories(frozen-client BEFORE PRIVATE client)
  target_link_libraries(frozen-client PRIVATE nngrad-io m)
  set_target_properties(frozen-client PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  nn_test(compat.client cpu frozen-client ${CMAKE_CURRENT_SOURCE_DIR}/stored)
  nn_test(compat.symbols cpu ${CMAKE_CURRENT_SOURCE_DIR}/symbols.sh ${PROJECT_BINARY_DIR}/lib)
endif()
