# Each test_NAME.py is the ctest test python.NAME.
if(CMAKE_C_FLAGS MATCHES "-fsanitize|--coverage" OR NOT TARGET nngrad-python)
  return()
endif()

# The package serves any Python from 3.11, so the tests take the first that has NumPy.
foreach(candidate python3 /usr/bin/python3)
  execute_process(COMMAND ${candidate} -c "import numpy, typing; typing.Self"
                  RESULT_VARIABLE lacks_numpy OUTPUT_QUIET ERROR_QUIET)
  if(NOT python AND NOT lacks_numpy)
    set(python ${candidate})
  endif()
endforeach()
nn_optional_part("the Python package's tests" python python3-numpy)
if(NOT python)
  return()
endif()

add_executable(tiny-model tiny_model.c)
target_link_libraries(tiny-model PRIVATE test-support nngrad)
set_target_properties(tiny-model PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

set(run ${CMAKE_COMMAND} -E env PYTHONPATH=${PROJECT_BINARY_DIR}/python ${python} -B)
file(GLOB scripts CONFIGURE_DEPENDS test_*.py)
foreach(script IN LISTS scripts)
  string(REGEX REPLACE ".*/test_(.*)\\.py" "python.\\1" test ${script})
  nn_test(${test} cpu ${run} ${script})
endforeach()
