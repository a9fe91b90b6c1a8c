"""Saves a small model for run.c: python save.py FILE [ARCH]. It needs no GPU."""

import sys

import torch

import torch_xopt

model = torch.nn.Sequential(torch.nn.Linear(8, 4, bias=False), torch.nn.ReLU())
compiled = torch_xopt.compile(model)
compiled.trace(torch.zeros(2, 8))
compiled.save(sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else None)
