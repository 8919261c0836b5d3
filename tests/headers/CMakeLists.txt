nn_test(headers cpu ${CMAKE_CURRENT_SOURCE_DIR}/compile.sh)
