// What the core demands of a plugin's table and of a device's limits.
#ifndef BACKEND_CONTRACT_H
#define BACKEND_CONTRACT_H

#include "base/error.h"

#include <nngrad/plugin.h>

// Copies the table at full size. False, with the reason in `why`, if the core cannot use it.
bool contract_read_table(nn_plugin *copy, const nn_plugin *table, error_state *why);

nn_limits contract_default_limits(void);
bool contract_check_limits(const nn_limits *limits, error_state *why);

// The kernel's position, or NN_NONE if it is missing or follows a description that the core lacks.
int32_t contract_find_kernel(const nn_plugin *table, const char *name);

#endif
