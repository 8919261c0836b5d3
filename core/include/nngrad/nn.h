// nngrad: train neural networks from C. This header includes the whole API of libnngrad.
#ifndef NNGRAD_NN_H
#define NNGRAD_NN_H

#include <nngrad/autograd.h>
#include <nngrad/compile.h>
#include <nngrad/context.h>
#include <nngrad/data.h>
#include <nngrad/exchange.h>
#include <nngrad/fft.h>
#include <nngrad/functional.h>
#include <nngrad/group.h>
#include <nngrad/host.h>
#include <nngrad/inspect.h>
#include <nngrad/layers.h>
#include <nngrad/linalg.h>
#include <nngrad/loop.h>
#include <nngrad/ops.h>
#include <nngrad/probe.h>
#include <nngrad/random.h>
#include <nngrad/tensor.h>
#include <nngrad/train.h>

#endif
