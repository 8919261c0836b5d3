# Each test_NAME.py is the ctest test python.NAME. It is skipped if it needs NumPy and has none.
if(CMAKE_C_FLAGS MATCHES "-fsanitize|--coverage" OR NOT TARGET nngrad-python)
  return()
endif()

file(GLOB scripts CONFIGURE_DEPENDS test_*.py)
foreach(script IN LISTS scripts)
  string(REGEX REPLACE ".*/test_(.*)\\.py" "python.\\1" test ${script})
  nn_test(${test} cpu ${CMAKE_COMMAND} -E env PYTHONPATH=${PROJECT_BINARY_DIR}/python
          $<TARGET_PROPERTY:nngrad-python,INTERPRETER> -B ${script})
endforeach()
