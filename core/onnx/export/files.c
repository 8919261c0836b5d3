// Writing a model's file, and for a large one a second file with its tensors.
//
// The second is named after a hash of its content. So it never replaces data that an older model
// needs, and the one step that changes what the path means is the renaming of the model's own file.
#include "onnx/export/writer.h"

#include "formats/support/output.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// Smaller tensors stay in the model, where tools that work out shapes look for them. The others
// start at a page, so that they can be mapped.
enum { LEAST_EXTERNAL = 1024, PAGE_BYTES = 4096 };

enum { HASH_DIGITS = 16 };
#define DATA_SUFFIX ".data"

// ---- The model's file ---------------------------------------------------------------------------

// Tensors that have not been read count too.
static size_t model_bytes(const writer *w)
{
    return nn_failed(w->to.nn) ? 0 : onnx__model_proto__get_packed_size(&w->model);
}

size_t embed_tensors(writer *w)
{
    size_t bytes = model_bytes(w);
    if (bytes > INT32_MAX)
        report(&w->to, NN_ERROR_UNSUPPORTED,
               "the model takes %zu bytes, and ONNX holds at most 2 GB in one piece", bytes);
    for (int32_t i = 0; i < w->payloads.count && !nn_failed(w->to.nn); i++) {
        payload *each = &w->payloads.items[i];
        if (each->source.context && each->message->raw_data.len > 0)
            each->message->raw_data.data = (uint8_t *)downloaded(w, each->source).data;
    }
    return bytes;
}

typedef struct file_buffer {
    ProtobufCBuffer base;
    output file;
} file_buffer;

static void append_to_file(ProtobufCBuffer *buffer, size_t bytes, const uint8_t *data)
{
    output_write(&((file_buffer *)buffer)->file, data, bytes);
}

// Leaves the file open and hidden.
static void write_model(writer *w, const char *path, file_buffer *buffer)
{
    embed_tensors(w);
    buffer->base.append = append_to_file;
    if (output_open(w->to.nn, path, &buffer->file))
        onnx__model_proto__pack_to_buffer(&w->model, &buffer->base);
    output_sync(&buffer->file);
}

// ---- The tensors' file --------------------------------------------------------------------------

static bool is_large(const payload *self)
{
    return self->message->raw_data.len >= LEAST_EXTERNAL;
}

static size_t padding_after(size_t bytes)
{
    return -bytes % PAGE_BYTES;
}

static uint64_t with_bytes(uint64_t hash, const uint8_t *data, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, data + at, bytes - at < sizeof word ? bytes - at : sizeof word);
        hash = hash_mix(hash, word);
    }
    return hash_mix(hash, bytes);
}

// Reads one tensor at a time, and writes it to the file. With no file, it gives their hash.
static uint64_t pour_tensors(writer *w, output *file)
{
    static const uint8_t zeros[PAGE_BYTES];
    uint64_t hash = 0;
    for (int32_t i = 0; i < w->payloads.count && !nn_failed(w->to.nn); i++) {
        const payload *each = &w->payloads.items[i];
        size_t bytes = each->message->raw_data.len;
        if (!is_large(each))
            continue;
        uint8_t *read = each->source.context ? allocate(&w->to, bytes, 1) : NULL;
        if (read)
            nn_to_data(each->source, read, bytes);
        const uint8_t *data = read ? read : each->message->raw_data.data;
        if (file) {
            output_write(file, data, bytes);
            output_write(file, zeros, padding_after(bytes));
        } else if (!nn_failed(w->to.nn)) {
            hash = with_bytes(hash, data, bytes);
        }
        free(read);
    }
    return hash;
}

static Onnx__StringStringEntryProto *entry_of(writer *w, const char *key, const char *value)
{
    Onnx__StringStringEntryProto entry = ONNX__STRING_STRING_ENTRY_PROTO__INIT;
    entry.key = field(key);
    entry.value = field(value);
    return COPY(w, entry);
}

static void point_to_file(writer *w, const char *name)
{
    size_t offset = 0;
    for (int32_t i = 0; i < w->payloads.count; i++) {
        const payload *each = &w->payloads.items[i];
        Onnx__TensorProto *tensor = each->message;
        size_t bytes = tensor->raw_data.len;
        if (!is_large(each))
            continue;
        Onnx__StringStringEntryProto *entries[] = {
            entry_of(w, "location", name),
            entry_of(w, "offset", text_format(&w->memory, "%zu", offset)),
            entry_of(w, "length", text_format(&w->memory, "%zu", bytes))};
        tensor->external_data = COPY(w, entries);
        tensor->n_external_data = COUNT_OF(entries);
        tensor->has_data_location = true;
        tensor->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
        tensor->has_raw_data = false;
        tensor->raw_data.len = 0;
        offset += bytes + padding_after(bytes);
    }
}

// ---- The data of the model that is replaced -----------------------------------------------------

static const char *last_part(const char *path)
{
    return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}

// Whether it is named as the data of a model at this path is.
static bool is_data_for(const char *path, const char *name)
{
    span rest = span_of(name);
    return take_start(&rest, last_part(path)) && take_start(&rest, ".") &&
           take_end(&rest, DATA_SUFFIX) && rest.length == HASH_DIGITS &&
           strspn(rest.text, "0123456789abcdef") == HASH_DIGITS;
}

// Whether a file is a model that holds this text. One that cannot be read gives `if_unknown`.
static bool mentions(const char *path, const char *text, bool if_unknown)
{
    struct stat about;
    spool file;
    if (!path || stat(path, &about) != 0 || !S_ISREG(about.st_mode) || about.st_size > INT32_MAX)
        return !path && if_unknown;
    if (!spool_open(QUIETLY, path, &file))
        return if_unknown;
    bool is_model = SPOOL_STARTS_WITH(&file, "\x08"); // the key of its IR version
    if (is_model && !spool_load(QUIETLY, &file))
        return if_unknown;
    bool found = is_model && memmem(file.memory, file.bytes, text, strlen(text));
    spool_close(&file);
    return found;
}

static DIR *folder_of(const char *path)
{
    char *name = path_beside(QUIETLY, path, ".");
    DIR *folder = name ? opendir(name) : NULL;
    free(name);
    return folder;
}

// The name of the data that an earlier call wrote for the model that is at the path. Else NULL.
static const char *present_data(writer *w, const char *path)
{
    DIR *folder = folder_of(path);
    const char *found = NULL;
    for (const struct dirent *entry; folder && !found && (entry = readdir(folder));)
        if (is_data_for(path, entry->d_name) && mentions(path, entry->d_name, false))
            found = text_format(&w->memory, "%s", entry->d_name);
    if (folder)
        closedir(folder);
    return found;
}

// A copy of the old model, under any name, keeps its data alive.
static void remove_if_orphaned(const char *path, const char *data_name)
{
    DIR *folder = folder_of(path);
    bool is_needed = !folder;
    for (const struct dirent *entry; !is_needed && (entry = readdir(folder));) {
        char *other = path_beside(QUIETLY, path, entry->d_name);
        is_needed = mentions(other, data_name, true);
        free(other);
    }
    if (folder)
        closedir(folder);
    char *data = is_needed ? NULL : path_beside(QUIETLY, path, data_name);
    if (data)
        unlink(data);
    free(data);
}

// ---- Both ---------------------------------------------------------------------------------------

static void save_in_two_files(writer *w, const char *path)
{
    struct stat about;
    if (stat(path, &about) == 0 && !S_ISREG(about.st_mode))
        report(&w->to, NN_ERROR_FILE, "a model with external data must be written to a plain file");
    nn_check_writable(w->to.nn, path);
    uint64_t hash = pour_tensors(w, NULL);
    const char *data_path = text_format(&w->memory, "%s.%016" PRIx64 DATA_SUFFIX, path, hash);
    if (nn_failed(w->to.nn))
        return;
    bool is_new = lstat(data_path, &about) != 0;
    output data;
    file_buffer model_file;
    if (output_open(w->to.nn, data_path, &data))
        pour_tensors(w, &data);
    point_to_file(w, last_part(data_path));
    write_model(w, path, &model_file);
    bool has_data = output_close(&data) == NN_OK;
    if (output_close(&model_file.file) != NN_OK && has_data && is_new)
        unlink(data_path);
}

void save_model(writer *w, const char *path, uint64_t most_bytes)
{
    if (nn_failed(w->to.nn))
        return;
    const char *old_data = present_data(w, path);
    bool has_large = false;
    for (int32_t i = 0; i < w->payloads.count; i++)
        has_large = has_large || is_large(&w->payloads.items[i]);
    if (has_large && (model_bytes(w) > most_bytes || model_bytes(w) > INT32_MAX)) {
        save_in_two_files(w, path);
    } else {
        file_buffer model_file;
        write_model(w, path, &model_file);
        output_close(&model_file.file);
    }
    if (old_data && !nn_failed(w->to.nn))
        remove_if_orphaned(path, old_data);
}
