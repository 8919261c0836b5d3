// How fast a device multiplies matrices: a short measurement, which is kept in the cache.
#ifndef BACKEND_SPEED_H
#define BACKEND_SPEED_H

#include "backend/survey.h"

// In f32 operations a second, or 0 if the device cannot be timed. It opens the device for a moment,
// unless the cache has the answer.
double speed_of(survey *found, const found_device *device);

#endif
