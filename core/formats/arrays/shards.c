// A model split into several safetensors files, with a JSON index that maps arrays to files.
#include "formats/arrays/arrays.h"

#include <stdlib.h>
#include <string.h>

static bool read_shard(nn_arrays *arrays, const char *index_path, const char *name)
{
    // Links are followed, since a Hugging Face cache is made of them.
    if (strchr(name, '/'))
        return BAD_FILE(&arrays->to, "the shard \"%s\" is not in the index's folder", name);
    char *path = path_beside(&arrays->to, index_path, name);
    if (!path)
        return false;
    const char *subject = arrays->to.subject;
    arrays->to.subject = path;
    spool mapped;
    spool *file =
        spool_open_loaded(&arrays->to, path, &mapped) ? arrays_keep(arrays, mapped) : NULL;
    bool good = file &&
                (safetensors_recognize(file) || BAD_FILE(&arrays->to, "is not safetensors")) &&
                safetensors_read(arrays, file);
    arrays->to.subject = subject;
    free(path);
    return good;
}

static bool read_shards(nn_arrays *arrays, json_t *map, const char *path, names *opened)
{
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at)) {
        const char *name = json_object_iter_key(at);
        const char *shard = json_string_value(json_object_iter_value(at));
        if (!shard)
            return BAD_FILE(&arrays->to, "names no shard for \"%s\"", name);
        if (names_find(opened, span_of(shard)) < 0 &&
            (names_add(&arrays->to, opened, span_of(shard)) < 0 ||
             !read_shard(arrays, path, shard)))
            return false;
        if (!nn_arrays_has(arrays, name))
            return BAD_FILE(&arrays->to, "\"%s\" is not in its shard, %s", name, shard);
    }
    return true;
}

bool shard_index_read(nn_arrays *arrays, const spool *file, const char *path)
{
    size_t mark = SPOOL_STARTS_WITH(file, "{") ? 0 : strlen("\xEF\xBB\xBF");
    json_t *index = read_json(&arrays->to, file, mark, file->bytes - mark, "the index");
    json_t *map = json_object_get(index, "weight_map");
    names opened = {0};
    bool good = false;
    if (!json_is_object(map))
        report(&arrays->to, NN_ERROR_FORMAT, "is JSON, but has no \"weight_map\" of shards");
    else if (!path)
        report(&arrays->to, NN_ERROR_UNSUPPORTED, "an index of shards must be read from a file");
    else
        good = read_shards(arrays, map, path, &opened);
    names_free(&opened);
    json_decref(index);
    return good;
}

// ---- Writing ------------------------------------------------------------------------------------

typedef struct shard {
    char *path;
    output file;
} shard;

static int32_t shard_end(const nn_arrays *arrays, int32_t first, int64_t limit)
{
    size_t bytes = arrays->entries[first].array.bytes;
    int32_t end = first + 1;
    while (end < arrays->names.count && bytes + arrays->entries[end].array.bytes <= (size_t)limit)
        bytes += arrays->entries[end++].array.bytes;
    return end;
}

static void write_shard(nn_arrays *arrays, int32_t first, int32_t end, shard *part, json_t *map)
{
    if (!output_open(arrays->to.nn, part->path, &part->file))
        return;
    safetensors_write(arrays, first, end, &part->file);
    output_sync(&part->file);
    const char *slash = strrchr(part->path, '/');
    const char *name = slash ? slash + 1 : part->path;
    for (int32_t i = first; i < end; i++)
        if (json_object_set_new(map, names_at(&arrays->names, i), json_string(name)) != 0)
            report(&part->file.to, NN_ERROR_MEMORY, "out of memory, or the name is not UTF-8");
}

static void write_index(const nn_arrays *arrays, json_t *map, shard *part)
{
    json_int_t total = 0;
    for (int32_t i = 0; i < arrays->names.count; i++)
        total += (json_int_t)arrays->entries[i].array.bytes;
    json_t *index = json_pack("{s:{s:I}, s:O}", "metadata", "total_size", total, "weight_map", map);
    char *text = json_dumps(index, JSON_INDENT(2));
    if (!text)
        report(&arrays->to, NN_ERROR_MEMORY, "out of memory");
    if (output_open(arrays->to.nn, part->path, &part->file))
        output_print(&part->file, "%s\n", text);
    output_sync(&part->file);
    free(text);
    json_decref(index);
}

// No file replaces an old one before all are on the disk.
static void write_all(nn_arrays *arrays, const char *path, int64_t limit, shard *parts, int count)
{
    const reporter *to = &arrays->to;
    int stem =
        (int)(strlen(path) - (has_suffix(path, ".safetensors") ? strlen(".safetensors") : 0));
    json_t *map = json_object();
    for (int32_t i = 0, first = 0; i < count; i++) {
        int32_t end = shard_end(arrays, first, limit);
        parts[i].path = format_text(to, "%.*s-%05d-of-%05d.safetensors", stem, path, i + 1, count);
        write_shard(arrays, first, end, &parts[i], map);
        first = end;
    }
    parts[count].path = format_text(to, "%.*s.safetensors.index.json", stem, path);
    write_index(arrays, map, &parts[count]);
    json_decref(map);
    for (int i = 0; i <= count; i++) {
        output_close(&parts[i].file);
        free(parts[i].path);
    }
}

nn_status nn_arrays_write_sharded(nn_arrays *arrays, const char *path, int64_t shard_bytes)
{
    if (STATUS_OF(arrays) != NN_OK)
        return STATUS_OF(arrays);
    if (!path || shard_bytes <= 0)
        return nn_fail(arrays->to.nn, NN_ERROR_ARGUMENT,
                       "arrays_write_sharded: needs a path and a positive shard size");
    int count = 0;
    for (int32_t first = 0; first < arrays->names.count; count++)
        first = shard_end(arrays, first, shard_bytes);
    shard *parts = allocate(&arrays->to, (size_t)count + 1, sizeof *parts);
    if (parts)
        write_all(arrays, path, shard_bytes, parts, count);
    free(parts);
    return STATUS_OF(arrays);
}
