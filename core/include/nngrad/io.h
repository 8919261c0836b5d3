// Files, datasets and trained models. This header includes the whole API of libnngrad-io.
//
// The context owns every object of this library: its destroy function only frees it earlier. A call
// that makes one returns NULL on failure, and every call accepts NULL.
#ifndef NNGRAD_IO_H
#define NNGRAD_IO_H

#include <nngrad/io/arrays.h>
#include <nngrad/io/chat.h>
#include <nngrad/io/checkpoint.h>
#include <nngrad/io/corpus.h>
#include <nngrad/io/dataset.h>
#include <nngrad/io/fit.h>
#include <nngrad/io/model.h>
#include <nngrad/io/onnx.h>
#include <nngrad/io/pretrained.h>
#include <nngrad/io/table.h>
#include <nngrad/io/tokenizer.h>
#include <nngrad/io/tuning.h>
#include <nngrad/io/weights.h>
#include <nngrad/nn.h>

#endif
