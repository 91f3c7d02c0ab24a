"""The league table. Its rules exist only in a run that has it: see conf/league.yaml."""

LEAGUE = pipeline.league

if LEAGUE:

    rule rank_policies:
        """Each policy's capacity on the job's settings, with its best token budget and router."""
        input:
            job_inputs(stored("league")),
        output:
            stored("league"),
        log:
            job_log("league"),
        params:
            job=job_file,
        resources:
            mem_mb=1500,
            runtime=120,
        shell:
            RUN_JOB

    rule league:
        input:
            LEAGUE.rows,
        output:
            reported(f"{OUT}/league.png", "Figures"),
            multiext(f"{OUT}/league", ".pdf", ".csv"),
            captions=f"{RUN}/league_captions.json",
        log:
            f"{RUN}/logs/league.log",
        params:
            code=stage_code("league"),
        resources:
            mem_mb=500,
            runtime=10,
        shell:
            f"{STAGE} league {OUT} {{output.captions}} {{input}}" + LOGGED

    rule extended_league:
        input:
            LEAGUE.extended,
        output:
            multiext(f"{RUN}/extended/figures/league", ".png", ".pdf", ".csv"),
            captions=f"{RUN}/extended/league_captions.json",
        log:
            f"{RUN}/extended/logs/league.log",
        params:
            code=stage_code("league"),
        resources:
            mem_mb=500,
            runtime=10,
        shell:
            f"{STAGE} league {RUN}/extended/figures {{output.captions}} {{input}}" + LOGGED

    CAPTIONS.append(f"{RUN}/league_captions.json")
