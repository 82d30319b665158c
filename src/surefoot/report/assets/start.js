for (const row of report.rows) row.time = Date.parse(row.at);
offerThemes();
showHeading();
showAttention();
showChain();
showPlot(choosePeriod);
showTimeline();
