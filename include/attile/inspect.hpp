// Looking inside: captured weights, the viewer, heat maps, head classes and diagnostics. They need only Eigen.
#pragma once

#include "attile/inspect/heat_map.hpp"
#include "attile/inspect/page.hpp"
#include "attile/inspect/report.hpp"
