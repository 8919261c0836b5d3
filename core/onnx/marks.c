// The marks that PyTorch's exporter leaves on nodes and values.
//
// They are in fields that ONNX gained in 1.16, which a system's onnx.proto may not have. So they
// are read from the messages' bytes, by their numbers.
#include "onnx/model.h"

#include <stdlib.h>
#include <string.h>

enum { MODEL_GRAPH = 7, GRAPH_INPUT = 11, GRAPH_OUTPUT = 12, GRAPH_VALUE = 13 };
enum { GRAPH_MARKS = 16, NODE_MARKS = 9, VALUE_NAME = 1, VALUE_MARKS = 4, KEY = 1, VALUE = 2 };

// NULL if there is none.
static const char *mark_of(model *self, span message, uint32_t marks, const char *key)
{
    span entry;
    for (uint32_t field = 0; next_field(&message, &field, &entry);) {
        if (field == marks && span_is(field_of(entry, KEY), key)) {
            span text = field_of(entry, VALUE);
            return text_format(&self->memory, "%.*s", (int)text.length, text.text);
        }
    }
    return NULL;
}

static void mark_value(model *self, span message)
{
    int32_t found = find_slot(self, field_of(message, VALUE_NAME));
    if (found == ABSENT || !self->slots[found].is_stored)
        return;
    self->slots[found].kind =
        mark_of(self, message, VALUE_MARKS, "pkg.torch.export.graph_signature.InputSpec.kind");
    self->slots[found].folded_from =
        mark_of(self, message, VALUE_MARKS, "pkg.onnxscript.optimizer.folded_from");
}

// PyTorch's embedding has a third argument if it has a padding_idx: "(args = (%w, %ids, 0), ...".
static void mark_padding(model *self, step *marked)
{
    const char *at = strstr(text_of(marked->call), ".embedding.default](args = (");
    const char *end = at ? strchr(at, ')') : NULL;
    for (int32_t i = 0; i < 2 && at; i++)
        at = strchr(at + 1, ',');
    if (!step_is(marked, "Gather") || !at || !end || at > end || !is_digit(at[2]))
        return;
    known *row = known_create(&self->memory, NN_I64, NN_SCALAR_SHAPE);
    if (row)
        row->items[0].integer = strtol(at + 2, NULL, 10);
    marked->padding = row;
}

static void mark_step(model *self, region *scratch, step *marked)
{
    span node = fields_of_node(scratch, marked->node);
    marked->call = mark_of(self, node, NODE_MARKS, "pkg.torch.onnx.fx_node");
    marked->scopes = mark_of(self, node, NODE_MARKS, "pkg.torch.onnx.name_scopes");
    mark_padding(self, marked);
}

void read_marks(model *self, spool file)
{
    span graph = field_of((span){(const char *)file.memory, file.bytes}, MODEL_GRAPH);
    self->signature =
        mark_of(self, graph, GRAPH_MARKS, "pkg.torch.export.ExportedProgram.graph_signature");
    span part;
    for (uint32_t field = 0; next_field(&graph, &field, &part);)
        if (field == GRAPH_VALUE || field == GRAPH_INPUT || field == GRAPH_OUTPUT)
            mark_value(self, part);
    region scratch = {.memory = &self->allocator};
    for (int32_t i = 0; i < self->step_count; i++) {
        mark_step(self, &scratch, &self->steps[i]);
        region_reset(&scratch);
    }
    region_free(&scratch);
}
