# The plugin that the loader's tests copy under many names, and a program that opens the core itself.
add_library(mock-plugin MODULE plugin.c)
target_include_directories(mock-plugin PRIVATE ${PROJECT_SOURCE_DIR}/core/include)
target_compile_definitions(mock-plugin PRIVATE EXAMPLE_PLUGIN="$<TARGET_FILE:nngrad-example>")
target_link_libraries(mock-plugin PRIVATE ${CMAKE_DL_LIBS})

add_executable(mock-host host.c)
target_include_directories(mock-host PRIVATE ${PROJECT_SOURCE_DIR}/core/include)
target_link_libraries(mock-host PRIVATE ${CMAKE_DL_LIBS})

set_target_properties(mock-plugin mock-host PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# A GPU with a clock of its own under the shared runtime.
if(TARGET nngrad-gpu)
  add_library(mock-gpu MODULE gpu_api.c)
  target_link_libraries(mock-gpu PRIVATE nngrad-gpu)
  target_link_options(mock-gpu PRIVATE -Wl,--wrap=clock_gettime)
  set_target_properties(mock-gpu PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()

# Other vendors' limits on top of lavapipe.
if(TARGET nngrad-vulkan)
  add_library(mock-vulkan MODULE vulkan.c)
  target_include_directories(mock-vulkan PRIVATE ${PROJECT_SOURCE_DIR}/core/include)
  target_include_directories(mock-vulkan SYSTEM PRIVATE
    $<TARGET_PROPERTY:vulkan-toolchain,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_libraries(mock-vulkan PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(mock-vulkan PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()
