// Includes the whole API of carat's inference engine.
#pragma once

#include "carat/chat.h"
#include "carat/error.h"
#include "carat/history.h"
#include "carat/limits.h"
#include "carat/model.h"
#include "carat/sampling.h"
#include "carat/scheduler.h"
#include "carat/sequence.h"
#include "carat/tokenizer.h"
#include "carat/tools.h"
