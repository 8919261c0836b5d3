// ONNX's protobuf messages: unpacking them within bounds, and the tensors that they hold.
#ifndef ONNX_MESSAGES_H
#define ONNX_MESSAGES_H

#include "formats/support/spool.h"
#include "formats/support/text.h"
#include "onnx/small.h"

#include <nngrad/io/arrays.h>
#include <onnx.pb-c.h>

// NULL on failure. Free the result with protobuf_c_message_free_unpacked and no allocator.
void *unpack_message(const reporter *to, const ProtobufCMessageDescriptor *kind, spool bytes);

// Takes the next field that holds text or a message off the bytes of a message. False at their end.
bool next_field(span *message, uint32_t *field_number, span *content);

// The first such field, or an empty text.
span field_of(span message, uint32_t field_number);

// A message as bytes again, to read the fields that a system's onnx.proto may be too old for.
span repacked(region *memory, const ProtobufCMessage *message);
span fields_of_node(region *memory, const Onnx__NodeProto *node); // without its lists

// A string field that the file may have left out.
static inline const char *text_of(const char *field)
{
    return field ? field : "";
}

// The value of a key, or NULL.
const char *entry_value(Onnx__StringStringEntryProto *const *entries, size_t count,
                        const char *key);

// False, and no failure, for an element type that no dtype stands for.
bool dtype_from_onnx(int64_t type, nn_dtype *dtype);
// The same, but a small type gives the dtype that holds it, if the device has that.
bool holder_from_onnx(nn_context *nn, int64_t type, nn_dtype *dtype);
int32_t dtype_to_onnx(nn_dtype dtype);
const char *onnx_type_name(int64_t type);

// Moves the tensor's elements to its raw_data, from wherever they are, and describes them.
// `model_path` says where external data may be; with NULL there may be none. The elements of a
// small type are widened into `memory`.
bool settle_tensor(const reporter *to, region *memory, Onnx__TensorProto *tensor,
                   const char *model_path, nn_array *array);

// The dtype that the device computes in: i32 stands in for i64 where that is missing.
nn_dtype device_dtype(nn_context *nn, nn_dtype dtype);
nn_tensor upload_array(const reporter *to, const nn_array *array);

#endif
