// Runs a model's network on encoded samples, whatever form it takes them in and answers in.
#ifndef FIT_MODEL_FORWARD_H
#define FIT_MODEL_FORWARD_H

#include <nngrad/io/model.h>
#include <nngrad/io/onnx.h>

enum { MOST_INPUTS = 8 };

// The network's first output. With `as_scores`, a last sigmoid or softmax is left out.
nn_tensor network_forward(nn_layer *network, nn_tensor inputs, bool as_scores);

// Which of those functions the model's network ends in.
nn_onnx_ending model_ending(nn_model *model);

// [batch, classes or targets], checked: the classes' logits, or the encoded targets.
nn_tensor model_outputs(nn_model *model, nn_tensor inputs);

#endif
