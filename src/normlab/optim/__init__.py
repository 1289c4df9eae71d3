"""Parameter roles to groups to a torch.optim optimiser; schedules; clipping and spike guards."""
