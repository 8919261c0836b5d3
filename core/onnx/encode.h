// An imported model as bytes, for a file that holds it among other things.
#ifndef ONNX_ENCODE_H
#define ONNX_ENCODE_H

#include "formats/support/spool.h"

#include <nngrad/layer.h>

// What nn_onnx_write would write for a layer that was read from ONNX. Close it with spool_close.
bool onnx_encode(nn_layer *layer, spool *bytes);

// If an imported layer begins by scaling or shifting its first input with fixed numbers: 1 or 255,
// whichever they suit as the brightest pixel. Else 0.
double onnx_input_range(nn_layer *layer);

#endif
