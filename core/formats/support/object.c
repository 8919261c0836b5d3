// The objects that this library hands out, and who owns them.
#include "formats/support/object.h"

#include <stdlib.h>
#include <string.h>

// It lies just before its object.
typedef struct header {
    nn_layer *layer;
    void (*free_members)(void *object);
} header;

void *object_create(nn_context *nn, const char *subject, size_t bytes,
                    void (*free_members)(void *object))
{
    size_t subject_bytes = strlen(subject) + 1;
    header *start = nn_failed(nn) ? NULL
                                  : allocate(&(reporter){.nn = nn, .subject = subject}, 1,
                                             sizeof *start + bytes + subject_bytes);
    if (!start)
        return NULL;
    start->free_members = free_members;
    reporter *object = (reporter *)(start + 1);
    *object =
        (reporter){.nn = nn, .subject = memcpy((char *)object + bytes, subject, subject_bytes)};
    return object;
}

static void free_object(void *object)
{
    header *start = (header *)object - 1;
    start->free_members(object);
    free(start);
}

void *object_give_to_context(void *object)
{
    if (!object)
        return NULL;
    nn_layer_options options;
    nn_layer_options_init(&options, sizeof options);
    options.user = object;
    options.destroy = free_object;
    nn_layer *layer = nn_layer_create(((reporter *)object)->nn, "object", NULL, &options);
    if (layer)
        ((header *)object - 1)->layer = layer;
    return layer ? object : NULL;
}

nn_layer *object_layer(void *object)
{
    return ((header *)object - 1)->layer;
}

void object_destroy(void *object)
{
    if (object && object_layer(object))
        nn_layer_destroy(object_layer(object));
    else if (object)
        free_object(object);
}
