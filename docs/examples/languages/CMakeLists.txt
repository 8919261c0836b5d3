# Each is built and tested if its language is installed, and nngrad was built without a sanitizer,
# whose run-time library would have to be loaded first.
if(CMAKE_C_FLAGS MATCHES "-fsanitize|--coverage")
  return()
endif()

include(CheckLanguage)
if(NOT CMAKE_CXX_COMPILER) # look again, since it may have been installed by now
  unset(CMAKE_CXX_COMPILER CACHE)
endif()
check_language(CXX)
nn_optional_part(c++-example CMAKE_CXX_COMPILER g++)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
  add_executable(background background.cpp)
  target_compile_features(background PRIVATE cxx_std_17)
  target_link_libraries(background PRIVATE nngrad Threads::Threads)
  nn_test(example_cpp cpu background)
endif()

if(TARGET nngrad-fortran)
  add_executable(conduction conduction.f90)
  target_link_libraries(conduction PRIVATE nngrad-fortran)
  # As in a debug build. The library must not set these traps off.
  target_compile_options(conduction PRIVATE
    $<$<Fortran_COMPILER_ID:GNU>:-std=f2018 -Wno-unused-dummy-argument
                                 -ffpe-trap=invalid,zero,overflow>)
  nn_test(example_fortran cpu conduction)

  # The program at the top of the manual's page.
  set(page ${PROJECT_SOURCE_DIR}/docs/fortran.md)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
  file(READ ${page} text)
  string(REGEX MATCH "```fortran\n([^`]*)" block "${text}")
  file(CONFIGURE OUTPUT fit.f90 CONTENT "${CMAKE_MATCH_1}")
  add_executable(fit ${CMAKE_CURRENT_BINARY_DIR}/fit.f90)
  target_link_libraries(fit PRIVATE nngrad-fortran)
  nn_test(example_fortran_page cpu fit)
endif()
