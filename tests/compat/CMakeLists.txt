# What the releases promised. stored/ holds files that they wrote, which the unit tests open: never
# edit one to make a test pass. tests/slow/last-release runs a release's programs.
if(TARGET nngrad-io)
  nn_test(compat.symbols cpu ${CMAKE_CURRENT_SOURCE_DIR}/symbols.sh ${PROJECT_BINARY_DIR}/lib)
endif()
