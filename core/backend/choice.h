// Reads a backend's name, such as "vulkan:1,cpu", and tries the devices that it stands for.
#ifndef BACKEND_CHOICE_H
#define BACKEND_CHOICE_H

#include "backend/survey.h"

// One entry of the comma list.
typedef struct request {
    const char *text; // as written
    const char *name; // a plugin's name or path, or "auto"
    bool is_path;
    int32_t index; // NN_NONE: the plugin's best device
} request;

typedef LIST(request) request_list;

// `backend` may be NULL or empty, which means "auto". False only if memory runs out.
bool choice_parse(region *texts, const char *backend, request_list *requests);

// Opens the device, or returns false with the reason in `why`.
typedef bool (*open_function)(void *user, const found_device *candidate, error_state *why);

// Opens the first device that can be had. Otherwise the error names `source` (where the text came
// from), says why each entry failed, and what there is.
bool choice_open(survey *found, const char *backend, const char *source, open_function open,
                 void *user);

#endif
