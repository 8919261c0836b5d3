// How pictures of any size, depth and transparency become the samples of one model.
#ifndef FORMATS_PICTURES_FORM_H
#define FORMATS_PICTURES_FORM_H

#include "formats/support/json.h"

// A 16-bit level is this many times the 8-bit one that looks the same.
enum { DEEP_LEVELS_A_LEVEL = 257 };

// A picture's levels run from 0 to 255, whatever its depth. All zeros is the form of a model that
// was stored without one.
typedef struct picture_form {
    // 0 stretches the picture, bilinearly. Otherwise it is resized bicubically, in its own
    // proportions, until the sample spans this share of its tighter side; the middle is kept.
    double crop;
    bool other_filter; // it is stretched bicubically, or cropped bilinearly
    // The levels that become 0 and 255, with fractions kept. If equal, samples are whole levels.
    double black;
    double white;
    double shade; // how far below white the grey behind transparent pixels is
    bool opacity; // a sample of 2 or 4 channels has the opacity as its last
    // A PNG is turned upright too, and a JPEG that is decoded at a smaller scale keeps its edges.
    bool aligned;
    bool resizes_arrays; // arrays of another shape are fitted as pictures are, and not refused
} picture_form;

static inline bool picture_form_is_deep(const picture_form *form)
{
    return form->white > form->black;
}

// What a deep form makes of a level.
static inline double picture_form_level(const picture_form *form, double level)
{
    return (level - form->black) * (UINT8_MAX / (form->white - form->black));
}

// The form in which to go on training a model on new pictures, whose own form is `fresh`. It stays
// as it was, except where that would hide what they show.
picture_form picture_form_continued(const picture_form *trained, const picture_form *fresh);

bool picture_forms_equal(const picture_form *a, const picture_form *b);

json_t *picture_form_to_json(const picture_form *form); // NULL if memory runs out

// A description that is NULL gives all zeros.
bool picture_form_from_json(const reporter *to, json_t *description, picture_form *form);

#endif
