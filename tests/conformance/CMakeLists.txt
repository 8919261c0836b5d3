# nnconform, and the plugin through which it watches the plugin under test.
file(GLOB sources CONFIGURE_DEPENDS proxy/*.c)
add_library(nnconform-proxy SHARED ${sources})
target_include_directories(nnconform-proxy PUBLIC . ${PROJECT_SOURCE_DIR}/core/include)
target_link_libraries(nnconform-proxy PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS nnconform-proxy COMPONENT tools)

file(GLOB sources CONFIGURE_DEPENDS main.c contract/*.c harness/*.c ops/*.c plans/*.c)
add_executable(nnconform ${sources})
target_link_libraries(nnconform PRIVATE
  nngrad nnconform-proxy tools-common PkgConfig::CMOCKA m ${CMAKE_DL_LIBS})
nn_install_tool(nnconform)

# The rows of the tables of cases leave out what they do not need.
target_compile_options(nnconform-proxy PUBLIC -Wno-missing-field-initializers)

# The example plugin with a fault added, for unit/conformance_suite.c.
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/examples/plugin/*.c)
set_source_files_properties(${sources} PROPERTIES
  COMPILE_DEFINITIONS nn_plugin_entry=sound_plugin_entry)
add_library(nngrad-faulty MODULE faulty/faulty.c proxy/launch.c ${sources})
target_include_directories(nngrad-faulty PRIVATE
  . ${PROJECT_SOURCE_DIR}/core/include ${PROJECT_SOURCE_DIR}/docs/examples/plugin)
target_compile_options(nngrad-faulty PRIVATE -Wno-missing-field-initializers)
target_link_libraries(nngrad-faulty PRIVATE m)
set_target_properties(nngrad-faulty PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# The whole suite takes minutes on a CPU, so each commit gets a third, and `ctest -C full` all of it.
set(example --small ${PROJECT_BINARY_DIR}/examples/libnngrad-example.so)
set(a_third ${CMAKE_CURRENT_SOURCE_DIR}/sample.sh $<TARGET_FILE:nnconform> --sample 3)
nn_test(conformance.example cpu ${a_third} ${example})
nn_test(conformance.example_whole cpu nnconform ${example} CONFIGURATIONS full)
if(TARGET nngrad-cpu)
  nn_test(conformance.cpu cpu ${a_third} cpu)
  nn_test(conformance.cpu_whole cpu nnconform CONFIGURATIONS full)
endif()

# A GPU driver compiles each new kernel, so those backends get one case in so many: about 90 seconds
# on one core of lavapipe or PoCL, with nothing cached. PoCL takes a minute over each gradient of
# attention, so those wait for `ctest -C full`.
set(opencl_sample 300 --except attention/)
set(vulkan_sample 75)
foreach(backend opencl vulkan)
  if(TARGET nngrad-${backend})
    nn_test(conformance.${backend} ${backend} ${CMAKE_CURRENT_SOURCE_DIR}/sample.sh
      $<TARGET_FILE:nnconform> --small --sample ${${backend}_sample} ${backend})
  endif()
endforeach()
if(TARGET nngrad-opencl)
  nn_test(conformance.opencl_attention opencl ${CMAKE_CURRENT_SOURCE_DIR}/sample.sh
    $<TARGET_FILE:nnconform> --small --sample 300 --filter attention/ opencl CONFIGURATIONS full)
endif()
