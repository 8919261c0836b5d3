# Each unit/NAME.c is a cmocka program, a build target and a ctest test. Its name says the rest:
#   io_*         also links libnngrad-io
#   *_internal   links the core's objects, and sees its private headers
#   *_backends   runs on every backend, as NAME.cpu, NAME.opencl and NAME.vulkan; others on the CPU
# unit/NAME.cmake, if there is one, adds to the target ${test}.
pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
if(NOT TARGET tools-common)
  set(CMOCKA_FOUND FALSE)
endif()
nn_optional_part(tests CMOCKA_FOUND "libcmocka-dev and libjansson-dev")
if(NOT CMOCKA_FOUND)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS support/*.c)
add_library(test-support STATIC ${sources})
target_include_directories(test-support PUBLIC . ${PROJECT_SOURCE_DIR}/core/include)
target_link_libraries(test-support PUBLIC PkgConfig::CMOCKA m ${CMAKE_DL_LIBS} Threads::Threads)
target_compile_definitions(test-support PUBLIC
  SOURCE_DIRECTORY="${PROJECT_SOURCE_DIR}" BUILD_DIRECTORY="${PROJECT_BINARY_DIR}")

function(add_unit_test test)
  if(test MATCHES "^io_" AND NOT TARGET nngrad-io)
    return()
  endif()
  add_executable(${test} unit/${test}.c)
  set_target_properties(${test} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  if(test MATCHES "_internal$")
    target_link_libraries(${test} PRIVATE test-support nngrad-objects)
    # The core looks for plugins beside itself.
    set_target_properties(${test} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  else()
    target_link_libraries(${test} PRIVATE test-support nngrad)
  endif()
  if(test MATCHES "^io_")
    target_link_libraries(${test} PRIVATE nngrad-io)
  endif()
  if(test MATCHES "_backends$")
    nn_test_on_backends(${test} ${test})
  else()
    nn_test(${test} cpu ${test})
  endif()
  include(unit/${test}.cmake OPTIONAL)
endfunction()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(folder IN LISTS folders)
  get_filename_component(folder ${folder} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

file(GLOB sources CONFIGURE_DEPENDS unit/*.c)
foreach(source IN LISTS sources)
  get_filename_component(test ${source} NAME_WE)
  add_unit_test(${test})
endforeach()
