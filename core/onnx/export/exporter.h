// Turning traces into ONNX nodes.
//
// A trace has only plain sizes. So the layer is traced with three batch sizes: two give each size
// as a * batch + b, and the third checks that.
#ifndef ONNX_EXPORT_EXPORTER_H
#define ONNX_EXPORT_EXPORTER_H

#include "onnx/export/trace.h"

enum { TRACES = 3 };

// A step's value in the file. Permutations are put off, so that those around convolutions cancel.
typedef struct written {
    const char *name;
    nn_axes order;     // the value is Transpose(name, order); a count of 0 stands for no change
    const char *plain; // the value itself, once something needed it
} written;

typedef struct exporter {
    writer *w;
    trace traces[TRACES]; // with the same steps
    const char *batch;    // i64 [1]
    written *values;      // by step
} exporter;

// A list of sizes, as each trace has it.
typedef struct sizes {
    int32_t count;
    int64_t items[TRACES][2 * NN_MAX_RANK];
} sizes;

static inline const traced *step_at(const exporter *e, int32_t index)
{
    return &e->traces[0].steps[index];
}

bool is_named(const traced *self, const char *name);

// Fails, because the layer does more with the batch size than a file can say.
void refuse_batch_size(const exporter *e);

// Each gives the name of a tensor in the file.
const char *sizes_tensor(exporter *e, const sizes *list);
const char *scalar_tensor(exporter *e, int32_t index, nn_dtype dtype); // of a scalar step
const char *plain(exporter *e, int32_t index);
const char *arranged(exporter *e, int32_t index,
                     nn_axes order); // whose Transpose by it is the value

// A step's type, with the sizes that depend on the batch left open.
Onnx__ValueInfoProto *declare(exporter *e, int32_t index, const char *name);

// Whether the traces have the same steps. If not, it fails.
bool check_traces(const exporter *e);

written translate(exporter *e, int32_t index);
bool translate_all(exporter *e);

#endif
