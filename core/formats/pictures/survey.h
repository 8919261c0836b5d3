// What a set of pictures holds, and the form that loses none of it.
#ifndef FORMATS_PICTURES_SURVEY_H
#define FORMATS_PICTURES_SURVEY_H

#include "formats/pictures/picture.h"

enum { GREYS = UINT8_MAX + 1 };

// All zeros is a survey of no picture. The result does not depend on the order of the pictures.
typedef struct picture_survey {
    int64_t count;
    int32_t height; // the largest, as shown
    int32_t width;
    bool colour;      // some pixel that can be seen is not grey
    bool fractions;   // or has a level that a byte does not hold
    bool transparent; // some pixel is not opaque
    float darkest;
    float lightest;
    // The greys where shapes border on transparency. Each picture that has any weighs the same.
    int64_t outlines[GREYS];
} picture_survey;

void survey_picture(picture_survey *survey, const picture *image);
void survey_merge(picture_survey *survey, const picture_survey *other);

// The form spreads the levels of deep pictures from the darkest to the lightest, if `spread`.
picture_form survey_form(const picture_survey *survey, bool spread);

#endif
