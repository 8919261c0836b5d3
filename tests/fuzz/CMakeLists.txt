# Each NAME.c is a libFuzzer target, fuzz-NAME. tests/slow/fuzz builds and runs them.
if(NOT CMAKE_C_FLAGS MATCHES "fuzzer-no-link" OR NOT TARGET nngrad-io)
  return()
endif()

add_custom_target(fuzzers)
file(GLOB sources CONFIGURE_DEPENDS *.c)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(fuzz-${name} ${source})
  target_link_libraries(fuzz-${name} PRIVATE nngrad-io)
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz-${name})
endforeach()
