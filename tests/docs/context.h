// What the manual's fragments of code may take for granted.
#pragma once

#include <carat/carat.h>
#include <carat/gguf.h>
#include <carat/hub.h>
#include <carat/kernels.h>
#include <carat/media.h>

#include <iostream>

extern const carat::Model model;
extern carat::Chat chat;
extern const std::string document;
extern const std::vector<float> norm;
extern const std::vector<std::uint8_t> rgb;
extern const int width;
extern const int height;

void print(const carat::Delta& delta);
std::string run(const std::string& tool, const std::string& arguments);
