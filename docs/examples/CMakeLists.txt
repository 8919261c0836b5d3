# Each NAME.c is built as build/examples/NAME and run as the test example_NAME, so it checks its own
# result and exits non-zero if that is wrong. NAME.cmake, if there is one, adds to the target
# ${example}. A folder with a CMakeLists.txt builds itself.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

function(add_example source)
  get_filename_component(name ${source} NAME_WE)
  set(example example_${name})
  file(STRINGS ${source} uses_io REGEX "include <nngrad/io")
  if(uses_io AND NOT TARGET nngrad-io)
    return()
  endif()
  add_executable(${example} ${source})
  set_target_properties(${example} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(${example} PRIVATE nngrad m)
  if(uses_io)
    target_link_libraries(${example} PRIVATE nngrad-io)
  endif()
  nn_test(${example} cpu ${example})
  include(${name}.cmake OPTIONAL)
endfunction()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(folder IN LISTS folders)
  get_filename_component(folder ${folder} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

file(GLOB sources CONFIGURE_DEPENDS *.c)
foreach(source IN LISTS sources)
  add_example(${source})
endforeach()
