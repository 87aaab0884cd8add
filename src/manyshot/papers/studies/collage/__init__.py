"""The CollagePrompt paper's experiments, and the collecting of records to train predictors."""
