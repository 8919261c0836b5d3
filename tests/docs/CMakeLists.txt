nn_test(docs cpu ${CMAKE_CURRENT_SOURCE_DIR}/check.py ${CMAKE_C_COMPILER})
