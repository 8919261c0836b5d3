# Tests of the Vulkan and OpenCL plugins. Each program runs once for each, as gpu_NAME.BACKEND.
set(backends)
foreach(backend opencl vulkan)
  if(TARGET nngrad-${backend})
    list(APPEND backends ${backend})
  endif()
endforeach()
if(NOT backends)
  return()
endif()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# PoCL takes most of a second to compile a kernel.
set(opencl_limit CONFIGURATIONS full)

foreach(name cache kernels limits loss process quotients)
  add_executable(gpu_${name} ${name}.c common.c)
  target_link_libraries(gpu_${name} PRIVATE test-support nngrad)
  foreach(backend IN LISTS backends)
    set(limit ${${backend}_limit})
    if(NOT name MATCHES "kernels|limits|quotients")
      unset(limit)
    endif()
    nn_test(gpu_${name}.${backend} ${backend} gpu_${name} ${limit})
  endforeach()
endforeach()
# It stands in for two functions of the loaders.
set_target_properties(gpu_loss PROPERTIES ENABLE_EXPORTS ON)

add_executable(gpu_primitives primitives.c common.c)
target_link_libraries(gpu_primitives PRIVATE test-support nngrad)
foreach(backend IN LISTS backends)
  nn_test(gpu_primitives.${backend} ${backend} gpu_primitives ${${backend}_limit})
  nn_test(gpu_tiles.${backend} ${backend} gpu_primitives tiles CONFIGURATIONS full)
endforeach()

set(shared ${PROJECT_SOURCE_DIR}/plugins/gpu)
add_executable(gpu_devices devices.c ${shared}/text.c ${shared}/runtime/blob.c
                           ${shared}/runtime/devices.c)
target_include_directories(gpu_devices PRIVATE ${shared} ${PROJECT_BINARY_DIR}/plugins/gpu)
target_link_libraries(gpu_devices PRIVATE test-support PkgConfig::XXHASH)
nn_test(gpu_devices cpu gpu_devices)

add_executable(gpu_pace pace.c)
target_link_libraries(gpu_pace PRIVATE test-support nngrad)
add_dependencies(gpu_pace mock-gpu nnprobe)
nn_test(gpu_pace cpu gpu_pace)

if(TARGET nngrad-opencl)
  find_package(OpenCL QUIET)
  add_executable(gpu_opencl_drivers opencl_drivers.c common.c)
  target_include_directories(gpu_opencl_drivers SYSTEM PRIVATE ${OpenCL_INCLUDE_DIRS})
  target_link_libraries(gpu_opencl_drivers PRIVATE test-support nngrad)
  set_target_properties(gpu_opencl_drivers PROPERTIES ENABLE_EXPORTS ON)
  nn_test(gpu_opencl_drivers opencl gpu_opencl_drivers)
endif()

# Lavapipe, passing for other GPUs.
if(TARGET nngrad-vulkan AND TARGET nngrad-cpu)
  foreach(name checks workloads)
    add_executable(gpu_${name} ${name}.c common.c)
    target_link_libraries(gpu_${name} PRIVATE test-support nngrad)
    add_dependencies(gpu_${name} mock-vulkan nnprobe)
  endforeach()
  set(mocked ${CMAKE_CURRENT_SOURCE_DIR}/mocked.sh $<TARGET_FILE:mock-vulkan>)
  nn_test(gpu_checks vulkan ${mocked} plain $<TARGET_FILE:gpu_checks>)
  foreach(device mali-g52 adreno-610 raspberry-pi moltenvk)
    nn_test(mock_workloads.${device} vulkan ${mocked} ${device} $<TARGET_FILE:gpu_workloads>)
    nn_test(mock_conformance.${device} vulkan
      ${mocked} ${device} $<TARGET_FILE:nnconform> --quick --draw ${device})
  endforeach()
endif()

# The example of docs/gpu-kernels.md, in a copy of the OpenCL plugin.
if(TARGET nngrad-opencl)
  add_library(gpu_example MODULE squareplus.c $<TARGET_OBJECTS:nngrad-opencl>)
  nn_gpu_embed(gpu_example example_sources.h squareplus.kernel)
  find_package(OpenCL QUIET)
  target_compile_options(gpu_example PRIVATE -include example_sources.h)
  target_include_directories(gpu_example PRIVATE ${PROJECT_BINARY_DIR}/plugins/gpu)
  target_link_libraries(gpu_example PRIVATE nngrad-gpu OpenCL::OpenCL)
  nn_test(gpu_example opencl
    ${CMAKE_COMMAND} -E env NN_BACKEND=$<TARGET_FILE:gpu_example> $<TARGET_FILE:example_custom_op>)
  set_tests_properties(gpu_example PROPERTIES
    PASS_REGULAR_EXPRESSION "4, with derivatives 0.8 and 0.064, by the plugin's kernel")
endif()
