nn_test(docs cpu ${CMAKE_CURRENT_SOURCE_DIR}/check.py ${CMAKE_C_COMPILER})
nn_test(docs.targets cpu ${CMAKE_CURRENT_SOURCE_DIR}/targets.py)
nn_test(docs.figures cpu ${PROJECT_SOURCE_DIR}/tools/nnbench/report.py --check)
