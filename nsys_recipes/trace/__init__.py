"""From files to `model.Trace`. Each format has a folder here, whose readers register themselves."""
