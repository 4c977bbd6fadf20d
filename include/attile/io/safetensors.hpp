// Safetensors and SafetensorsWriter. Needs nlohmann/json.
#pragma once

#include "attile/io/safetensors_reader.hpp"
#include "attile/io/safetensors_writer.hpp"
