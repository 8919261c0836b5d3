# The example plugin's eight primitives are enough to train it.
nn_test(${example}.plugin cpu
  ${CMAKE_COMMAND} -E env NN_BACKEND=$<TARGET_FILE:nngrad-example> $<TARGET_FILE:${example}>)
